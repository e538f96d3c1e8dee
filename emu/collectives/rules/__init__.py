"""The dynamic rules files of Open MPI's HAN component: reading, checking, look-up and writing.

Start with `file.read_rules`. It has `detection` find the file's dialect, `parser` read it into the classes of `model`,
and `advice` say what is wrong with the rules and what each release would do with them.

The `kind` of a `RulesError` is one of `tuned-file`, `bad-collective-count`, `bad-collective`, `bad-level-count`,
`bad-level`, `bad-config-count`, `bad-config-size`, `bad-size-count`, `bad-size`, `bad-component`, `missing-component`,
`bad-algorithm` and `bad-segment-list`. The kinds of warning are:

- `rejected`: A release discards the whole file, and the job runs on the defaults.
- `misread`: A release accepts the file but takes it for something else.
- `crash`: 4.1 crashes when a global allreduce rule picks a usable component other than han.
- `no-effect`: 4.1 uses no rule below the global level.
- `saved-form`: emu can read the file, but a release cannot as it is saved: UTF-16, gzip, CR line ends, no-break spaces.
  Not known for a pipe.
- `never-wins`: A later rule matches whenever this one does, or no message has that size.
- `unsorted-configs`, `unsorted-sizes`: A size is smaller than the one before it.
- `han-below-global`, `unusable-component`: The component cannot serve that collective at that level.
- `unimplemented-collective`: HAN has no such collective in 4.1 or 5.0.
- `zero-levels`, `zero-configs`, `zero-sizes`: A list is empty.
- `trailing-data`: Text after the last counted block is dropped.
- `ambiguous-component`: A number means one component in the numeric form and another in the releases.
- `skipped-text`: Words stand where a number is due, and are passed over.
- `level-name`, `shifted-fields`: A name was passed over, or a digit taken from a word, so later fields are out of step.
- `ignored-algorithm`, `dropped-algorithm`: An `@algorithm` is passed over, or cannot be converted.
- `octal-number`, `wrapped-number`, `dump-cuts-size`: A number is not stored, or not dumped, as it is written.
- `segments-ignored`, `segments-off-level-0`, `unclosed-segments`: A segment list has no effect, or no `]`.
"""
