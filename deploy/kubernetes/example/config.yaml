kafka:
  bootstrap_servers: kafka.kafka.svc:9092
http:
  public_url: https://stream-psi.example.com  # Where a page's links lead.
monitors:
  credit:
    topic: credit
    baseline: baseline.json
