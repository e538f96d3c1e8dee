"""What each study shows, in the terminal and on its page."""
