# BASE is the nova image that the cloud runs now.
ARG BASE
FROM ${BASE}
USER root
COPY nova_pcicare-*.whl /tmp/
# The pins keep pip from replacing any of nova's libraries.
RUN /var/lib/openstack/bin/pip list --format=freeze > /tmp/pins \
    && /var/lib/openstack/bin/pip install --no-cache-dir -c /tmp/pins /tmp/nova_pcicare-*.whl \
    && rm /tmp/pins /tmp/nova_pcicare-*.whl
