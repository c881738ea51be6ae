monitors:
  loans:
    topic: loans
    baseline: baseline.json
    windows:
      per_500: {rows: 500}
