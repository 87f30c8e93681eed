# Keep the Python version equal to .python-version.
FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/tuskmate uv sync --frozen --no-dev --no-editable --compile-bytecode

FROM python:3.14-slim
COPY --from=build /opt/tuskmate /opt/tuskmate
RUN useradd --create-home tuskmate && install -d -m 700 -o tuskmate /data /home/tuskmate/.cache
USER tuskmate
WORKDIR /home/tuskmate
ENV PATH=/opt/tuskmate/bin:$PATH TUSKMATE_HOME=/data HOST=0.0.0.0 PORT=3000 ANONYMIZED_TELEMETRY=False
EXPOSE 3000
CMD ["tuskmate", "run"]
