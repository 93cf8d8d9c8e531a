# For the relay's --endpoints. The URL is that of a Slack or Mattermost incoming webhook.
endpoints:
  slack-ops:
    url: https://chat.example.com/hooks/replace-me
    namespaces: [shop]
