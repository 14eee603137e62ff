site_name: nvmelab
site_description: An NVMe SSD as an ordinary process, and a conformance suite for any NVMe device
strict: true
use_directory_urls: false

# The hooks make the navigation from docs/index.md, and pages of the files that lie outside docs/.
hooks:
  - tools/site_hooks.py

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  # The theme's own highlighter would come from the network.
  highlightjs: false
  navigation_depth: 3
extra_css:
  - site.css

plugins:
  - search

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      # A heading gets the anchor that it has on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
