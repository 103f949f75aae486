"""Rewrites models.json from the price list of an installed or unpacked LiteLLM.

Usage: refresh.py PATH/litellm/model_prices_and_context_window_backup.json VERSION
"""

import datetime
import itertools
import json
import pathlib
import re
import sys
from typing import Any

Entry = dict[str, Any]

VENDORS = [
    "openai",
    "anthropic",
    "gemini",
    "deepseek",
    "mistral",
    "xai",
    "moonshot",
    "zai",
    "dashscope",
    "groq",
]
# Not text models, or names whose limits depend on who serves them or on the snapshot.
LEFT_OUT = re.compile(
    r"lyria|genie|learnlm|gemma|gemini-exp|-tts|prompt-guard|container|daybreak|experimental"
    r"|^deepseek-(r1|v3|coder)|^mistral-(small|tiny)$|^qwen-(max|plus|turbo|coder)$|^qwen3-(30b|vl-\d|next)"
)
# These also serve other vendors' models, whose names belong to their makers.
OWN_NAMES = {"mistral": r"stral|xtral", "dashscope": r"^qw", "groq": r"^openai/"}
SERVICE_TIERS = ["flex", "priority", "ultrafast"]
RATES = {
    "input": "input_cost_per_token",
    "cached_input": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "output": "output_cost_per_token",
}


def rates(entry: Entry, suffix: str = "") -> Entry:
    found = {ours: entry.get(theirs + suffix) for ours, theirs in RATES.items()}
    # The list writes zero for a cache rate that does not apply.
    stated = {name: rate for name, rate in found.items() if rate or (rate == 0 and "cache" not in name)}
    return {name: round(rate * 1e6, 9) for name, rate in stated.items()}


def price(entry: Entry) -> Entry | None:
    tiers = [(int(tier["range"][0]), rates(tier)) for tier in entry.get("tiered_pricing", [])]
    if not tiers:
        tiers = [(0, rates(entry))]
        for key in entry:
            if match := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key):
                tiers.append((int(match[2]) * 1000, rates(entry) | rates(entry, match[1])))
    tiers.sort(key=lambda tier: tier[0])
    for (_, lower), (above, higher) in itertools.pairwise(tiers):
        lower["long_context"] = {"above": above, "price": higher}
    first = tiers[0][1]
    return first if "input" in first and "output" in first else None


def at_tier(entry: Entry, tier: str) -> Entry | None:
    """A rate that the list leaves out is taken to change as much as the input rate does."""
    factor = entry.get("provider_specific_entry", {}).get("fast") if tier == "priority" else None
    if entry.get(RATES["input"]) and f"{RATES['input']}_{tier}" in entry:
        factor = entry[f"{RATES['input']}_{tier}"] / entry[RATES["input"]]
    if not factor:
        return None
    standard = {key: rate for key, rate in entry.items() if key.startswith(tuple(RATES.values()))}
    return price({key: entry.get(f"{key}_{tier}", rate * factor) for key, rate in standard.items()})


def facts(entry: Entry) -> Entry:
    known = {
        "window": int(entry.get("max_input_tokens") or 0),
        "max_output": int(entry.get("max_output_tokens") or 0),
        "price": price(entry),
        "service_tiers": {tier: found for tier in SERVICE_TIERS if (found := at_tier(entry, tier))},
    }
    return {name: value for name, value in known.items() if value}


def select(listing: dict[str, Entry]) -> dict[str, Entry]:
    models: dict[str, Entry] = {}
    for key, entry in listing.items():
        vendor = entry.get("litellm_provider", "")
        name = key.removeprefix(f"{vendor}/").lower()
        wanted = vendor in VENDORS and entry.get("mode") in ("chat", "responses", "embedding")
        if wanted and not LEFT_OUT.search(name):
            own = re.search(OWN_NAMES.get(vendor, ""), name)
            models[name.removeprefix("openai/") if own else f"{vendor}/{name}"] = facts(entry)

    def repeats_its_base(name: str) -> bool:
        base = re.sub(r"-20\d\d-?\d\d-?\d\d$", "", name)
        return base != name and models.get(base) == models[name]

    return {name: models[name] for name in sorted(models) if not repeats_its_base(name)}


def main(path: str, version: str) -> None:
    models = select(json.loads(pathlib.Path(path).read_text(encoding="utf-8")))
    lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(model)}" for name, model in models.items())
    pathlib.Path(__file__).with_name("models.json").write_text(
        f'{{\n  "source": "the price list of LiteLLM {version}",\n'
        f'  "read_on": "{datetime.date.today()}",\n  "models": {{\n{lines}\n  }}\n}}\n',
        encoding="utf-8",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
