# docs/command.md
shoal account --sampler poisson --dataset-size 60_000 --batch-size 600 \
    --noise-multiplier 1 --epochs 10 --delta 1e-5
shoal calibrate --sampler balls_in_bins --sample-rate 1/100 --epsilon 3 --steps 1e3 --delta 1e-5
