# docs/auditing.md
shoal audit scores canaries.csv --delta 1e-5 --confidence 0.95 --claimed-epsilon 2
