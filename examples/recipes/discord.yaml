# Posts to a Discord webhook. Keep `wait=true` in the URL: without it, Discord reports success even
# for a message that it fails to save.
endpoints:
  discord:
    url: https://discord.com/api/webhooks/replace/me?wait=true
    namespaces: [shop]
    body: |
      {'content': size(text) > 2000 ? text.substring(0, 2000) : text,
       'allowed_mentions': {'parse': []}}
