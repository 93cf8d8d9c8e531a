apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: watchtriggers.kubecourier.io
spec:
  group: kubecourier.io
  scope: Namespaced
  names:
    kind: WatchTrigger
    listKind: WatchTriggerList
    plural: watchtriggers
    singular: watchtrigger
    shortNames: [wt]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Resource, type: string, jsonPath: .spec.resource}
        - {name: Function, type: string, jsonPath: .spec.target.function.name}
        - {name: Endpoint, type: string, jsonPath: .spec.target.endpoint}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Delivery, type: string, jsonPath: '.status.conditions[?(@.type=="Delivering")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
        - {name: Suspended, type: boolean, jsonPath: .spec.suspend}
        - {name: Backlog, type: integer, jsonPath: .status.backlog}
        - {name: Dead, type: integer, jsonPath: .status.deadLetters}
      schema:
        openAPIV3Schema:
          description: >-
            A WatchTrigger stores the changes to one resource's objects as events, and delivers
            them to a Fission function or a named endpoint: at least once, and in order for each
            object.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: >-
                What to watch, which changes to keep, and where to send them. The filters apply in
                the order omit, while, existing, events, onChange, when.
              type: object
              required: [resource]
              x-kubernetes-validations:
                - rule: >-
                    !has(self.__while__) || (self.?when.orValue('') == '' &&
                    self.?existing.orValue('') != 'skip' && !self.?delivery.?cooldown.hasValue())
                  fieldPath: .while
                  message: >-
                    while cannot stand beside when, delivery.cooldown or existing: skip, which could
                    drop an ADDED or its DELETED
                - rule: >-
                    !self.?sync.orValue(false) || (self.?when.orValue('') == '' &&
                    self.?existing.orValue('') != 'skip' && !self.?delivery.?cooldown.hasValue() &&
                    (!has(self.events) || 'ADDED' in self.events))
                  fieldPath: .sync
                  message: >-
                    sync cannot stand beside when, delivery.cooldown, existing: skip or events without
                    ADDED, which could drop an ADDED
                - rule: "!has(self.namespaceSelector) || !has(self.__namespace__) || self.__namespace__ == ''"
                  fieldPath: .namespaceSelector
                  message: "namespaceSelector takes the place of namespace: remove one"
              properties:
                group:
                  description: The resource's API group, such as apps. By default the core group.
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$')
                      message: use an API group without its version, such as apps
                version:
                  description: The API version to read, such as v1. By default the preferred one.
                  type: string
                  maxLength: 63
                  pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$
                resource:
                  description: >-
                    The plural name of any built-in or custom resource, such as deployments. Its
                    CRD may be installed later. You must be allowed to list and watch it.
                  type: string
                  maxLength: 63
                  x-kubernetes-validations:
                    - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                      message: >-
                        use the lower-case plural that kubectl api-resources shows, such as
                        deployments, and put its group in spec.group
                namespace:
                  description: >-
                    The namespace to watch, or "*" for all. By default the trigger's own. Another,
                    "*" or a cluster-scoped resource needs the trigger to be in a namespace that
                    the bridge names with --trusted-namespace.
                  type: string
                  maxLength: 63
                  x-kubernetes-validations:
                    - rule: self.matches('^([*]|[a-z0-9]([-a-z0-9]*[a-z0-9])?)?$')
                      message: use one namespace's name, or "*" for all
                selector:
                  description: >-
                    Watch only objects with these labels. One that enters the selector is ADDED.
                    One that leaves is DELETED, with the header X-Courier-Unselected.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties: &label-selector
                    matchLabels:
                      description: Labels that an object must have, with these values.
                      type: object
                      maxProperties: 64
                      additionalProperties: &label-value
                        type: string
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                    matchExpressions:
                      description: Further requirements, all of which must hold.
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key:
                            description: The label's key.
                            type: string
                            maxLength: 317
                            pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          operator:
                            description: How the label relates to the values.
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            description: The values for In and NotIn.
                            type: array
                            maxItems: 64
                            items: *label-value
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: use In or NotIn with values, or Exists or DoesNotExist without
                namespaceSelector:
                  description: >-
                    Watch the namespaces with these labels, in place of namespace. The objects of one
                    that enters are ADDED. Those of one that leaves are DELETED, with the header
                    X-Courier-Unselected. It needs the same trust and rights as "*".
                  type: object
                  x-kubernetes-map-type: atomic
                  properties: *label-selector
                sync:
                  description: >-
                    Number each request with X-Courier-Sync, and send SYNCED once every object's state
                    has been delivered under a new number, so that a mirror can remove its older rows.
                  type: boolean
                suspend:
                  description: >-
                    Keep storing events, but deliver nothing, not even a replay, until this is false
                    again. It is independent of an operator's pause.
                  type: boolean
                fieldSelector:
                  description: >-
                    Watch only objects with these fields, as in kubectl's --field-selector:
                    status.phase=Running,metadata.name!=scratch.
                  type: string
                  maxLength: 1024
                omit:
                  description: >-
                    Fields to remove before anything is filtered, stored or sent. A path is dotted
                    (metadata.managedFields, data.tls.key, data['tls.key']), or a JSON Pointer if
                    it starts with "/". [0] is one item of a list, and * or [*] is every item or
                    key (spec.containers[*].env). The Ready condition warns of a path that does
                    not fit an object.
                  type: array
                  maxItems: 64
                  items:
                    type: string
                    minLength: 1
                    maxLength: 1024
                    x-kubernetes-validations:
                      - rule: "!self.matches('^/?(apiVersion|kind|(metadata|[*])([./](name|namespace|uid|resourceVersion|[*]))?)$')"
                        message: >-
                          an event needs its object's apiVersion, kind, name, namespace, uid and
                          resourceVersion: omit only other fields
                existing:
                  description: >-
                    Whether objects older than the trigger are sent as ADDED (send, the default).
                    skip drops only that first ADDED; their later changes are still sent.
                  type: string
                  enum: [send, skip]
                events:
                  description: The types of event to keep. By default all three.
                  type: array
                  minItems: 1
                  maxItems: 3
                  x-kubernetes-list-type: set
                  items:
                    type: string
                    enum: [ADDED, MODIFIED, DELETED]
                onChange:
                  description: >-
                    Keep a MODIFIED only if one of these fields changed, or deletion began. A path
                    is written as for omit (status.conditions, spec.containers[*].image).
                  type: array
                  maxItems: 64
                  items: {type: string, minLength: 1, maxLength: 1024}
                when:
                  description: >-
                    Keep an event only if this CEL expression is true. It can read type, object and
                    oldObject, which is the previous state seen, or null. An event on which it
                    fails, as on a missing field, does not match; that is counted and shown.
                    It can use quantity(), toJson() and CEL's string, list, math and base64
                    extensions.
                  type: string
                  maxLength: 4096
                target:
                  description: >-
                    Where events go. Without one they are only stored and published on the
                    trigger's NATS subjects.
                  type: object
                  x-kubernetes-validations:
                    - rule: has(self.__function__) != has(self.endpoint)
                      message: set either function or endpoint, or leave target out to only store events
                    - rule: "!has(self.message) || has(self.format)"
                      message: "message is the text of a chat message: set format: chat"
                  properties:
                    function:
                      description: A Fission function in the trigger's namespace.
                      type: object
                      required: [name]
                      x-kubernetes-validations:
                        - rule: "!(has(self.alias) && has(self.version))"
                          message: set an alias or a version, not both
                      properties:
                        name:
                          description: The function's name.
                          type: string
                          maxLength: 63
                          pattern: &dns-label ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        alias:
                          description: Call the version that this alias points to.
                          type: string
                          maxLength: 63
                          pattern: *dns-label
                        version:
                          description: Call this version.
                          type: string
                          maxLength: 63
                          pattern: *dns-label
                    endpoint:
                      description: >-
                        The name of an endpoint that an operator has granted to this namespace in
                        the relay's --endpoints file. Never a URL.
                      type: string
                      maxLength: 63
                      pattern: *dns-label
                    format:
                      description: >-
                        The request's body. object (the default): the object's JSON. change: type,
                        object, oldObject and a JSON Patch. cloudevent: CloudEvents 1.0 in binary
                        mode. chat: a message for Slack-compatible webhooks.
                      type: string
                      enum: [object, change, cloudevent, chat]
                    message:
                      description: >-
                        A CEL expression over type, object and oldObject that replaces chat's own
                        text. Where it fails, chat's own text is sent. Other formats do not use it.
                      type: string
                      maxLength: 4096
                delivery:
                  description: >-
                    How events are sent. Durations are written 500ms, 90s, 1h30m or 7d.
                  type: object
                  properties:
                    concurrency:
                      description: >-
                        The most requests at once, each for another object. By default the relay's
                        --concurrency, or else 16.
                      type: integer
                      minimum: 1
                      maximum: 1000
                    ratePerSecond:
                      description: The most requests a second; 0.5 is one in two. By default no limit.
                      type: number
                      # Not `minimum`, which the API server rounds down for a whole number.
                      x-kubernetes-validations:
                        - rule: self >= 0.001 && self <= 100000.0
                          message: use a rate from 0.001 to 100000, or leave it out for no limit
                    timeout:
                      description: How long one request may take. By default the relay's --timeout, 5m.
                      type: string
                      maxLength: 80
                      x-kubernetes-validations: &positive-duration
                        - &duration
                          rule: self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ms|s|m|h|d)){1,5}$')
                          message: write a duration like 500ms, 90s, 1h30m or 7d
                        - rule: self.matches('[1-9]')
                          message: must be longer than zero
                    retryFor:
                      description: >-
                        How long an object may fail before its event becomes a dead letter. By
                        default the relay's --retry-for, 24h.
                      type: string
                      maxLength: 80
                      x-kubernetes-validations: [*duration]
                    latestOnly:
                      description: >-
                        Skip a MODIFIED, even a failing one, once a newer MODIFIED of the same
                        object waits.
                      type: boolean
                    debounce:
                      description: >-
                        Hold a MODIFIED until its object has been quiet for this long, and at most
                        ten times as long. Implies latestOnly.
                      type: string
                      maxLength: 80
                      x-kubernetes-validations: *positive-duration
                    cooldown:
                      description: Send at most one event per key in a time, and drop the others.
                      type: object
                      required: [for]
                      properties:
                        for:
                          description: How long after a request's answer its key's other events are dropped.
                          type: string
                          maxLength: 80
                          x-kubernetes-validations: *positive-duration
                        key:
                          description: >-
                            A CEL expression over type, object and oldObject. By default, and where
                            it fails, each object is its own key.
                          type: string
                          maxLength: 4096
                while:
                  description: >-
                    Follow a condition, as a selector follows labels. An object is ADDED once the
                    condition has held for long enough, and DELETED, with the header
                    X-Courier-Unselected, once it has ended. Only its changes in between are MODIFIED.
                  type: object
                  required: [condition]
                  properties:
                    condition:
                      description: A CEL expression over object. Where it fails, it counts as false.
                      type: string
                      minLength: 1
                      maxLength: 4096
                    for:
                      description: How long it must hold before ADDED, such as 10m. By default 0s.
                      type: string
                      maxLength: 80
                      x-kubernetes-validations: [*duration]
                    keepFor:
                      description: How long it must be false before DELETED. By default 0s.
                      type: string
                      maxLength: 80
                      x-kubernetes-validations: [*duration]
            status:
              description: What the bridge last found. Only the bridge writes it.
              type: object
              properties:
                observedGeneration:
                  description: The generation of the spec that the conditions describe.
                  type: integer
                  format: int64
                backlog:
                  description: How many events wait for delivery. Written at most every 10 seconds.
                  type: integer
                  format: int64
                  default: 0
                deadLetters:
                  description: How many events have been given up. Written at most every 10 seconds.
                  type: integer
                  format: int64
                  default: 0
                lastRequest:
                  description: What came of the latest kubecourier.io/request annotation.
                  type: object
                  properties:
                    id:
                      description: The request's id.
                      type: string
                    result:
                      description: What was done, or what was wrong with the request.
                      type: string
                conditions:
                  description: >-
                    Subscribed and Ready: no change is missed from now on. Delivering: the target
                    takes the events. When one is False, its reason and message give the cause.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type:
                        description: Subscribed, Ready or Delivering.
                        type: string
                        maxLength: 316
                      status:
                        description: Whether the condition holds.
                        type: string
                        enum: ["True", "False", Unknown]
                      reason:
                        description: The cause in one word, such as UnknownResource.
                        type: string
                        maxLength: 1024
                      message:
                        description: The cause and its cure, for people.
                        type: string
                        maxLength: 32768
                      observedGeneration:
                        description: The generation of the spec that this condition describes.
                        type: integer
                        format: int64
                      lastTransitionTime:
                        description: When the status last changed.
                        type: string
                        format: date-time
