"""Cross-validation, ablation, scoring against truth, importance and residuals."""
