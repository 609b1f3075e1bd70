FROM python:3.11-slim AS build
COPY . /src
RUN python -m venv /opt/laneway \
    && /opt/laneway/bin/pip install --no-cache-dir -c /src/constraints.txt '/src[schema-registry]'

FROM python:3.11-slim
COPY --from=build /opt/laneway /opt/laneway
RUN useradd --uid 10001 --create-home laneway
USER 10001
WORKDIR /home/laneway
ENV PATH=/opt/laneway/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    LANEWAY_CONFIG=/etc/laneway/laneway.toml
ENTRYPOINT ["laneway"]
CMD ["run"]
