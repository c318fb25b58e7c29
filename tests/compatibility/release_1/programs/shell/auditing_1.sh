# docs/auditing.md, with the log in the current directory
shoal audit trace shuffled.csv --sampler poisson \
    --dataset-size 320 --batch-size 32 --noise-multiplier 1 --delta 1e-5
