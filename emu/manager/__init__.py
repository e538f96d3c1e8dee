"""The subnet manager. It learns only through SMPs."""
