"""Writes a price file from the lists of LiteLLM and genai-prices.

Usage: refresh.py FOLDER [FILE]

FOLDER is where pip installed both packages. FILE is the built-in models.json unless it is given.
LiteLLM wins where both have a price. A model that is in FILE and in neither list keeps its entry.
"""

import datetime
import importlib.metadata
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
    r"|^deepseek-(r1|v3|coder)|^mistral-(small|tiny)$|^qwen-coder$|^qwen3-(30b|vl-\d|next)"
)
# These also serve other vendors' models, whose names belong to their makers.
OWN_NAMES = {"mistral": r"stral|xtral", "dashscope": r"^qw", "groq": r"^openai/"}
SERVICE_TIERS = ["flex", "priority", "ultrafast"]
RATES = {
    "input": "input_cost_per_token",
    "cached_input": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "output": "output_cost_per_token",
    "thinking_output": "output_cost_per_reasoning_token",
    "audio_input": "input_cost_per_audio_token",
    "audio_output": "output_cost_per_audio_token",
}
LONG_CACHE_WRITES = [
    "cache_creation_input_token_cost_above_1hr",
    "cache_creation_input_token_cost_above_12hr",
]
# These bill audio as text, unless the list gives it a rate of its own.
AUDIO_AS_TEXT = ["gemini", "openai"]

GENAI_VENDORS = [
    "anthropic",
    "openai",
    "google",
    "deepseek",
    "mistral",
    "x-ai",
    "moonshotai",
    "zai",
    "minimax",
]
GENAI_LEFT_OUT = re.compile(
    r"realtime|transcribe|live|image|banana|native-audio|moderation|ocr|[/:]|\.ft-|^gpt-\d-\d(-|$)"
    r"|^(ada|babbage|curie|davinci|text-|mixtral)|^(codestral|computer-use|gemini-pro|mistral-(7b|large|nemo))$"
)
GENAI_RATES = {
    "input": "input_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_long": "cache_write_1h_mtok",
    "output": "output_mtok",
    "audio_input": "input_audio_mtok",
    "audio_output": "output_audio_mtok",
}


def rates(entry: Entry, suffix: str = "") -> Entry:
    found = {ours: entry.get(theirs + suffix) for ours, theirs in RATES.items()}
    found["cache_write_long"] = max(entry.get(theirs + suffix, 0) for theirs in LONG_CACHE_WRITES)
    if found["thinking_output"] == found["output"] or entry.get("litellm_provider") == "gemini":
        del found["thinking_output"]
    if entry.get("supports_audio_input") and entry["litellm_provider"] in AUDIO_AS_TEXT:
        found["audio_input"] = (
            found["audio_input"] or entry.get("input_cost_per_audio_token") or found["input"]
        )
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
    return nested(tiers)


def nested(tiers: list[tuple[int, Entry]]) -> Entry | None:
    """Puts each tier's rates under `long_context` in the tier below it."""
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


def facts(name: str, entry: Entry) -> Entry:
    known = {
        "window": int(entry.get("max_input_tokens") or 0),
        "max_output": int(entry.get("max_output_tokens") or 0),
        "price": price(entry),
        "service_tiers": {tier: found for tier in SERVICE_TIERS if (found := at_tier(entry, tier))},
        "tool_prices": tool_prices(name, entry),
    }
    return {key: value for key, value in known.items() if value}


def tool_prices(name: str, entry: Entry) -> Entry:
    """Only the prices that differ by model. The rest are in families.yaml."""
    search = max(entry.get("search_context_cost_per_query", {}).values(), default=0)
    if not search or entry["litellm_provider"] != "openai":
        return {}
    return {"request" if "-search-" in name else "web_search_preview": search}


def from_litellm(listing: dict[str, Entry]) -> dict[str, Entry]:
    models: dict[str, Entry] = {}
    for key, entry in listing.items():
        vendor = entry.get("litellm_provider", "")
        name = key.removeprefix(f"{vendor}/").lower()
        wanted = vendor in VENDORS and entry.get("mode") in ("chat", "responses", "embedding")
        if wanted and not LEFT_OUT.search(name):
            own = re.search(OWN_NAMES.get(vendor, ""), name)
            models[name.removeprefix("openai/") if own else f"{vendor}/{name}"] = facts(name, entry)
    return models


def genai_rates(prices: Any) -> Entry:
    """Takes the rates in force today, at the dearest time of day."""
    if isinstance(prices, list):
        today = datetime.date.today()
        begun = [it for it in prices if getattr(it.constraint, "start_date", today) <= today]
        by_hour = [it for it in begun if hasattr(it.constraint, "start_time")]
        prices = max(
            [begun[-1], *by_hour],
            key=lambda it: getattr(it.prices.input_mtok, "base", it.prices.input_mtok) or 0,
        )
        prices = prices.prices
    return {
        ours: rate
        for ours, theirs in GENAI_RATES.items()
        if (rate := getattr(prices, theirs, None)) is not None
    }


def genai_price(rates: Entry) -> Entry | None:
    def at(start: int, rate: Any) -> float:
        reached = [tier.price for tier in getattr(rate, "tiers", []) if tier.start <= start]
        return float(reached[-1] if reached else getattr(rate, "base", rate))

    starts = {0} | {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", [])}
    return nested([(start, {name: at(start, rate) for name, rate in rates.items()}) for start in starts])


def genai_facts(model: Any, max_output: int | None) -> Entry:
    standard, tiers = genai_rates(model.prices), {}
    for variant in model.price_variants or []:
        word = variant.when.get("service_tier") or variant.when.get("speed")
        tier = "priority" if word == "fast" else word
        if len(variant.when) == 1 and tier in SERVICE_TIERS:
            tiers[tier] = genai_price(standard | genai_rates(variant.prices))
    known = {
        "window": model.context_window,
        "max_output": max_output,
        "price": genai_price(standard),
        "service_tiers": tiers,
    }
    return {key: value for key, value in known.items() if value}


def from_genai(providers: list[Any], litellm: dict[str, Entry]) -> dict[str, Entry]:
    # genai-prices gives no largest output, but LiteLLM may list the model under a reseller.
    outputs = {
        re.split(r"/|anthropic\.", key.lower())[-1]: it.get("max_output_tokens")
        for key, it in litellm.items()
    }
    models: dict[str, Entry] = {}
    for provider in (it for it in providers if it.id in GENAI_VENDORS):
        for model in provider.models:
            clauses = getattr(model.match, "or_", [model.match])
            names = {model.id.lower()} | {it.equals.lower() for it in clauses if hasattr(it, "equals")}
            # A dated name of Claude is looked up without its date.
            for name in names | {it.removesuffix("-latest") for it in names if it.startswith("claude")}:
                is_own = provider.id != "google" or name.startswith("gemini")
                if is_own and not (model.deprecated or LEFT_OUT.search(name) or GENAI_LEFT_OUT.search(name)):
                    found = genai_facts(model, outputs.get(model.id.lower()))
                    if "price" in found:
                        models.setdefault(name, found)
    return models


def undated(name: str) -> str:
    return re.sub(r"[-@]20\d\d-?\d\d-?\d\d$", "", name)


def main(folder: str, file: str = str(pathlib.Path(__file__).with_name("models.json"))) -> None:
    sys.path.insert(0, folder)
    litellm = json.loads(
        pathlib.Path(folder, "litellm/model_prices_and_context_window_backup.json").read_bytes()
    )
    models = from_litellm(litellm)
    priced = {name for name, model in models.items() if "price" in model}
    for name, model in from_genai(importlib.import_module("genai_prices.data").providers, litellm).items():
        if not {name, undated(name)} & priced:
            snapshots = [models[it] for it in sorted(priced) if undated(it) == name]
            models[name] = snapshots[-1] if snapshots else model | models.get(name, {})
    path = pathlib.Path(file)
    if path.exists():
        models = json.loads(path.read_bytes())["models"] | models

    names = [
        name for name in sorted(models) if undated(name) == name or models.get(undated(name)) != models[name]
    ]
    lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(models[name])}" for name in names)
    version = importlib.metadata.version
    lists = " and ".join(f"{name} {version(name)} (MIT)" for name in ["LiteLLM", "genai-prices"])
    source = f"the price lists of {lists}"
    path.write_text(
        f'{{\n  "format": 1,\n  "source": "{source}",\n'
        f'  "read_on": "{datetime.date.today()}",\n  "models": {{\n{lines}\n  }}\n}}\n',
        encoding="utf-8",
    )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
