# docs/accounting.md
import shoal

sampling = shoal.Poisson(dataset_size=60_000, batch_size=600)
plan = shoal.Plan(sampling, epochs=10, epsilon=3.0, delta=1e-5)
print(plan.noise_multiplier, plan.epsilon, plan.epsilon_after(100))
