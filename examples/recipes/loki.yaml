# One line of JSON in Loki for each event. Find them with: {job="kubecourier"} | json
# Loki wants the time as a string of nanoseconds.
endpoints:
  loki:
    url: https://loki.example.com/loki/api/v1/push
    namespaces: [shop]
    body: |
      cel.bind(time, timestamp(event.time),
        {'streams': [{
          'stream': {'job': 'kubecourier', 'trigger': event.trigger},
          'values': [[
            string(int(time) * 1000 + time.getMilliseconds()) + '000000',
            toJson({'id': event.id, 'type': type, 'key': event.key, 'text': text})]]}]})
