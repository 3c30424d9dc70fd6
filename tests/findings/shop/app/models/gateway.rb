module Gateway
  def self.charge
    Net::HTTP.get(GATEWAY + "/400") # cause: slow_call
  end
end
