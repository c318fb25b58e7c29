# docs/installing.md
shoal --version
