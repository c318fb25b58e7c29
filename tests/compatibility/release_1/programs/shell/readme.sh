# README.md
shoal account --sampler shuffle --dataset-size 60_000 --batch-size 600 --noise-multiplier 1 \
    --epochs 10 --delta 1e-5 --claimed-epsilon 1.83
