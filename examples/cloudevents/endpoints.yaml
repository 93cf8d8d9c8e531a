# For the relay's --endpoints. Make a secret with: echo "whsec_$(openssl rand -base64 32)"
endpoints:
  event-bus:
    url: https://events.example.com/ingest
    namespaces: [shop]
    signingSecret: whsec_cmVwbGFjZS1tZQ==
