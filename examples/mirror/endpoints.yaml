# Add this to the relay's endpoints file. The URL is the address on which mirror.py listens.
endpoints:
  mirror:
    url: http://127.0.0.1:8000/
    namespaces: [shop]
