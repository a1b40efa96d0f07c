"""Views of a record: plain text, static HTML, Markdown, and the inspector as a widget or a page."""
