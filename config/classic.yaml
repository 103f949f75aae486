# A window of recent turns. Older turns are dropped first; then the window's reasoning is summarized,
# and its results are condensed. It keeps more recent detail than the default, and saves less.
#   orkas-gateway serve --config config/classic.yaml
providers:
  openai: { base_url: "https://api.openai.com/v1" }
routes:
  - model: "*"
    targets: [openai]
    context:
      budget: 12000
      compact_interval: 14
      stages: [drop, summarize, condense]
      keep_turns: 6
