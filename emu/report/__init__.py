"""Terminal summaries, HTML pages and plots."""
