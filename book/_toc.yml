format: jb-book
root: index
parts:
  - caption: Chapters
    chapters:
      - glob: chapters/*
  - caption: Reference
    chapters:
      - file: reference/install
      - file: reference/commands
      - file: reference/own-images
      - file: reference/profiles
      - file: reference/data
      - file: reference/gpus
      - file: reference/speed
      - file: reference/files
      - file: reference/api
      - file: reference/extending
      - file: reference/glossary
      - file: reference/bibliography
