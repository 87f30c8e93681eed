web: tuskmate listen
worker: tuskmate worker
beat: tuskmate beat
chroma: ANONYMIZED_TELEMETRY=False chroma run --path "${TUSKMATE_HOME:-$HOME/.tuskmate}/chroma-server" --host 127.0.0.1 --port "${CHROMA_URL##*:}"
