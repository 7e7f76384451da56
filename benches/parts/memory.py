"""Our resident memory over a long run of `fuzz`."""

import json
from statistics import median

import ours
from page import measured, table, times
from settings import Settings

STRETCHES = 6
SAMPLES_IN_A_STRETCH = 600


def measure(settings: Settings) -> str:
    seconds = max(1, round(settings.minutes * 60))
    outcome = ours.test(
        settings,
        [settings.fixture],
        *("fuzz", "--seed", "1", "--duration", f"{seconds}s", "--format", "json"),
        limit=seconds + 600,
        sample_every=seconds / STRETCHES / SAMPLES_IN_A_STRETCH,
    ).expect(*ours.TESTED)
    samples = [memory.resident for memory in outcome.memory]
    length = len(samples) // STRETCHES
    stretches = [samples[index * length : (index + 1) * length] for index in range(STRETCHES)]
    rows = [
        (
            f"{number * settings.minutes / STRETCHES:.3g}",
            f"{median(stretch):.0f} MiB",
            f"{max(stretch):.0f} MiB",
            times(median(stretch) / median(stretches[0])),
        )
        for number, stretch in enumerate(stretches, 1)
    ]
    requests = json.loads(outcome.stdout)["run"]["requests"]
    how = f"{requests:,} requests, with a peak of {outcome.memory[-1].peak:.0f} MiB"
    return table(["Up to minute", "Median", "Highest", "Against the first"], rows) + measured(how)
