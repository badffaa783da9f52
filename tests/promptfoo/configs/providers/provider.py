def call_api(prompt, options, context):
    return {"output": f"{prompt} {context['vars']['word'].upper()}{options['config']['suffix']}"}
