"""Older names for parts of `oneflow.hub`."""

from oneflow import hub

load_url = hub.load_state_dict_from_url
tqdm = hub.tqdm
