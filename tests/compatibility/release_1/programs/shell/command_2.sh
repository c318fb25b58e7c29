# docs/command.md
shoal account --sampler shuffle --account-as poisson --on-mismatch warn \
    --sample-rate 0.01 --noise-multiplier 1 --epochs 10 --delta 1e-5 --claimed-epsilon 1.83
