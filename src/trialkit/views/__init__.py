"""The wording and number formats that the terminal, Markdown and the pages share."""
