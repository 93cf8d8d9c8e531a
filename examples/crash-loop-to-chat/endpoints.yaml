# Add this to the relay's endpoints file, with the URL of your Slack or Mattermost incoming webhook.
endpoints:
  slack-ops:
    url: https://chat.example.com/hooks/replace-me
    namespaces: [shop]
