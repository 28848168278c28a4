"""How Sphinx builds the site."""

project = html_title = "hepfit"
extensions = ["myst_parser"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
html_theme = "furo"
html_show_copyright = False
