# docs/accounting.md
import shoal

plan = shoal.Plan(shoal.Poisson(60_000, 600), steps=1000, noise_multiplier=1.0, delta=1e-5)
one_gaussian_release = shoal.PrivacyEvent(shoal.Poisson(60_000, 60_000), [(8.0, 1)])
curve = shoal.PrivacyCurve([plan.event(), one_gaussian_release], "add_remove")

curve.epsilon(1e-5)
curve.delta(2.0)
curve.delta(0.0)  # The most that a membership attack's TPR can exceed its FPR.
curve.tradeoff([0.001, 0.01])  # Its least false-negative rates, at these false-positive rates.
