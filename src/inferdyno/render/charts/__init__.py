"""Charts as Vega-Lite definitions. One definition gives the image files and the page's chart."""
