"""Figures on the whole SEVIR test split, as papers give them. None was rerun here."""

COLUMNS = {
    "sevir": ("Model", "CRPS", "CSI-M", "MSE (1e-3)", "Evaluations a member"),
    "sevir-lr": ("Model", "CRPS", "CSI-M", "CSI-M pool4", "CSI-M pool16", "Evaluations a member"),
}
ROWS = {
    "sevir": [
        ("JWS-L (arXiv 2610.12189)", "0.0175", "0.4183", "", "50"),
        ("FlowCast (2026)", "0.0182", "0.460", "", "10"),
        ("CasCast (2024)", "0.0202", "0.4401", "", "40"),
        ("Earthformer (Gao et al. 2022)", "0.0251", "0.4419", "3.70", "1"),
        ("Persistence", "0.0443", "0.2613", "11.53", ""),
    ],
    "sevir-lr": [("PreDiff (Gao et al. 2023)", "0.0246", "0.4100", "0.4624", "0.6244", "1000")],
}
