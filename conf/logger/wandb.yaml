mode: auto # online with a login, else offline
project: cidet
entity: null # your W&B user or team
group: null
audio_clips: 4 # logged before and after simulation
