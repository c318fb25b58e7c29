# docs/python.md
import shoal

plan = shoal.Plan(shoal.Poisson(60_000, 600), epochs=10, noise_multiplier=1.0, delta=1e-5)
print(plan.epsilon, plan.epsilon_after(500), plan.curve().epsilon(delta=1e-6))

# Together with one Gaussian release on the whole dataset.
release = shoal.PrivacyEvent(shoal.Poisson(60_000, 60_000), [(8.0, 1)])
print(shoal.PrivacyCurve([plan.event(), release], "add_remove").epsilon(1e-5))
