# Add this to the relay's endpoints file, with your own URL and signing secret.
# To make a secret: echo "whsec_$(openssl rand -base64 32)"
endpoints:
  event-bus:
    url: https://events.example.com/ingest
    namespaces: [shop]
    signingSecret: whsec_cmVwbGFjZS1tZQ==
