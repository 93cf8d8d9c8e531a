# A CloudEvent in structured mode: the attributes are in the body, beside the object.
# For binary mode, a trigger's `format: cloudevent` is enough.
endpoints:
  cloudevents:
    url: https://events.example.com/structured
    namespaces: [shop]
    contentType: application/cloudevents+json
    body: |
      {'specversion': '1.0',
       'id': event.id,
       'source': '/namespaces/' + event.trigger.replace('/', '/watchtriggers/'),
       'type': 'io.kubecourier.object.' + type.lowerAscii(),
       'subject': event.key,
       'time': event.time,
       'kind': event.kind,
       'cluster': event.cluster,
       'datacontenttype': 'application/json',
       'data': object}
