# For the relay's --endpoints. The URL is where mirror.py listens.
endpoints:
  mirror:
    url: http://127.0.0.1:8000/
    namespaces: [shop]
