# Posts to a Teams workflow that starts with "When a Teams webhook request is received".
endpoints:
  teams:
    url: https://workflows.example.com/replace-me
    namespaces: [shop]
    ratePerSecond: 1
    contentType: application/json; charset=UTF-8
    body: |
      {'type': 'message',
       'attachments': [{
         'contentType': 'application/vnd.microsoft.card.adaptive',
         'content': {
           'type': 'AdaptiveCard',
           'version': '1.2',
           'body': [{'type': 'TextBlock', 'text': text, 'wrap': true}]}}]}
