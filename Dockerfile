# Debian and not Alpine: the CEL library has no build for musl.
FROM python:3.14-slim AS base

FROM base AS build
WORKDIR /src
COPY . .
# The environment has no pip of its own, and no py-rattler, which only `kubecourier demo` needs.
RUN python -m venv --without-pip /opt/kubecourier \
 && pip --python /opt/kubecourier/bin/python install --no-cache-dir --constraint constraints.txt '.[otel]' \
 && pip --python /opt/kubecourier/bin/python uninstall --yes py-rattler

FROM base
LABEL org.opencontainers.image.title="kubecourier" \
      org.opencontainers.image.licenses="Apache-2.0"
# The base has no bytecode for the standard library, and a read-only container cannot save any.
# Without this, each process would compile it again at its start.
RUN python -m compileall -q -x site-packages /usr/local/lib
COPY --from=build /opt/kubecourier /opt/kubecourier
ENV PATH="/opt/kubecourier/bin:$PATH" PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["kubecourier"]
CMD ["--help"]
