# Add this to the relay's endpoints file.
endpoints:
  mirror:
    # Replace 127.0.0.1, which in the relay's pod means that pod itself. Put the IP address or name
    # of the machine that runs mirror.py. If mirror.py runs in the cluster, behind a Service named
    # mirror in the namespace shop, put mirror.shop.
    url: http://127.0.0.1:8000/
    namespaces: [shop]
