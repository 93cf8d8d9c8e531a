# A Discord webhook. Keep `wait=true`: without it, Discord reports no error for a message it loses.
endpoints:
  discord:
    url: https://discord.com/api/webhooks/replace/me?wait=true
    namespaces: [shop]
    body: |
      {'content': size(text) > 2000 ? text.substring(0, 2000) : text,
       'allowed_mentions': {'parse': []}}
