site_name: jaxworld
site_description: A differentiable first-person world simulator in JAX
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes]

markdown_extensions: [pymdownx.highlight, pymdownx.superfences]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            unwrap_annotated: true

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

exclude_docs: |
  /make_*.py
  __pycache__/

not_in_nav: /worlds/*

nav:
  - Quick start: index.md
  - Guides:
      - api.md
      - rollouts.md
      - stages.md
      - camera.md
      - backend.md
      - accelerators.md
      - play.md
      - notebooks.md
      - gradients.md
      - environments.md
      - other-libraries.md
      - vizdoom.md
      - scenarios.md
      - decorate.md
      - levdoom.md
      - porting.md
  - Worlds:
      - worlds/index.md
      - world-files.md
      - rules.md
      - combat.md
      - levels.md
      - specials.md
      - voxels.md
      - multiplayer.md
      - authoring.md
  - Training:
      - agents.md
      - training.md
      - own-code.md
      - behaviour-cloning.md
      - sweeps.md
      - hosts.md
  - World models:
      - recording-games.md
      - fitting.md
      - learned.md
      - learned-worlds.md
      - model-based.md
      - completion.md
      - neural-frames.md
      - judging.md
  - Reference:
      - reference/worlds.md
      - reference/rollouts.md
      - reference/training.md
      - reference/world-models.md
      - reference/storage.md
      - cli.md
      - storage.md
      - recordings.md
      - architecture.md
  - results.md
