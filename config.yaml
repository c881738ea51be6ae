# A starting point. docs/config.md lists every key, and `stream-psi check` tries them out.
kafka:
  bootstrap_servers: localhost:9092

monitors:
  my-model:
    topic: inferences
    baseline: baseline.json      # made by: stream-psi fit training.csv
    time:
      field: null                # the event's time field; null takes Kafka's timestamp
      timezone: UTC              # where days begin and end
    windows:                     # these two are the default
      daily: {every: 1d}                  # slow drift
      sudden: {every: 5m, history: 28d}   # a break, within minutes
    policy:
      warn: 0.1
      page: 0.25
