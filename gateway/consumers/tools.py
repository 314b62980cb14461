from gateway.consumers.agent import AgentConsumer


class CheckConsumer(AgentConsumer):
    pass
