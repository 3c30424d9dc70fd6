# Parks at the top level of a loaded file.
park
