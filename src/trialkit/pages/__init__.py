"""The HTML pages. One set of templates serves the dashboard, the team server, the static site and the HTML report.

`routes` maps a path to a function that builds a `Page`, which is a template's name and its context. `rendering` turns
a `Page` into HTML. Those functions read the store through a `Site`.
"""
