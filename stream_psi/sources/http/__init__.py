"""HTTP ingest: `app` queues requests, and `source` answers each after its checkpoint."""
