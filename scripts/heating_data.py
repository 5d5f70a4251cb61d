"""Writes examples/weather.csv, three made-up winters: `python run.py python scripts/heating_data.py`."""

from pathlib import Path

import numpy as np

DAYS = 180

rng, lines = np.random.default_rng(0), ["year,day,temperature,swing,price"]
for year, price_level in (2023, 0.26), (2024, 0.27), (2025, 0.28):
    weather = market = 0.0
    for day in range(DAYS):
        weather, market = 0.8 * weather + rng.normal(0, 2), 0.7 * market + rng.normal(0, 0.07)
        temperature = 9 - 8 * np.sin(np.pi * day / DAYS) + weather
        lines.append(f"{year},{day},{temperature:.1f},{rng.uniform(1, 5):.1f},{price_level * np.exp(market):.3f}")
(Path(__file__).resolve().parents[1] / "examples" / "weather.csv").write_text("\n".join(lines) + "\n")
