# From the repository's root: docker build -f deploy/Dockerfile -t calibwatch:0.2.0 .
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV VIRTUAL_ENV=/opt/calibwatch UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY requirements.lock ./
RUN uv venv /opt/calibwatch && uv pip install -r requirements.lock
COPY pyproject.toml README.md LICENSE ./
COPY calib_core calib_core
COPY service service
RUN uv pip install --no-deps .
COPY deploy/image deploy/image
RUN NUMBA_CACHE_DIR=/opt/calibwatch/kernels /opt/calibwatch/bin/python deploy/image/warm.py \
    && install -m 755 deploy/image/entrypoint.py /opt/calibwatch/bin/ \
    && chmod -R a+rX /opt/calibwatch/kernels

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home calibwatch && install -d -o 10001 -g 10001 /data
COPY --from=build /opt/calibwatch /opt/calibwatch
ENV PATH=/opt/calibwatch/bin:$PATH \
    NUMBA_CACHE_DIR=/tmp/numba \
    OMP_NUM_THREADS=1 \
    OPENBLAS_NUM_THREADS=1 \
    CALIBWATCH_HOST=::
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8750
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8750/healthz')"]
ENTRYPOINT ["entrypoint.py"]
CMD ["serve"]
